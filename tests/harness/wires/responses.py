"""OpenAI Responses, with nothing stored on the server."""

from tests.harness.replies import each_delta, halves
from tests.harness.wires.checks import check_call, check_openai_schemas, conform, require, signature

PATH = r"/responses(\?|$)"
_INCOMPLETE = {"max_tokens": "max_output_tokens", "refusal": "content_filter"}


def turns(body):
    yield "system", body.get("instructions", "")
    for item in body["input"]:
        match item.get("type", "message"):
            case "message":
                yield from _content(item["role"], item["content"])
            case "function_call_output":
                yield from _content("result", item["output"])
            case "function_call":
                yield "call", item["name"]
            case "reasoning":
                yield "thinking", "".join(part["text"] for part in item["summary"])


def _content(kind, content):
    for part in [{"text": content}] if isinstance(content, str) else content:
        if "image_url" in part:
            yield "image", part["image_url"].partition(",")[2]
        else:
            yield kind, part.get("text", part.get("refusal"))


def tools(body):
    return [(tool["name"], tool["description"], tool["parameters"]) for tool in body.get("tools", ())]


def check(request, issued, dialect):
    from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

    body = request.body
    conform(body, ResponseCreateParamsStreaming)
    require(body.get("store") is False, "the conversation would be stored")
    require(all(tool["strict"] is False for tool in body.get("tools", ())), "optional fields would become required")
    check_openai_schemas(tools(body))
    open_calls, seen, items = set(), set(), body["input"]
    for item, before, after in zip(items, [{}, *items], [*items[1:], {}], strict=False):
        if "id" in item:
            _check_replayed(item, before, after, issued.get(item["id"]), request.model)
        if item.get("type") == "function_call":
            check_call(item["call_id"], item["name"], item["arguments"], seen)
            require("status" in item, "MissingParameter: input.status")  # OpenAI lets it pass, but others do not.
            open_calls.add(item["call_id"])
        elif item.get("type") == "function_call_output":
            require(item["call_id"] in open_calls, "No tool call found for function call output")
            open_calls.remove(item["call_id"])
    require(not open_calls, f"No tool output found for function calls {open_calls}")


def _check_replayed(item, before, after, issued, model):
    if item["type"] == "reasoning":
        require("encrypted_content" in item, f"Item with id {item['id']} not found: items are not persisted")
        require(item["encrypted_content"] == signature(model, item["id"]), "encrypted content could not be verified")
        require("id" in after, f"Item {item['id']} was provided without its required following item")
    elif issued:
        require(item.get("phase") == issued.get("phase"), f"Item {item['id']} lost its phase")
        require(issued["after"] in (None, before.get("id")), f"Item {item['id']} lacks its required reasoning item")


def stream(answer, usage, request, issued):
    body, output = [{"type": "response.created", "response": {"status": "in_progress", "output": []}}], []

    def add(start, deltas, end):
        start |= {"id": f"{start['type'][:2]}_{request.number}_{len(output)}"}
        reasoning = output[-1]["id"] if output and output[-1]["type"] == "reasoning" else None
        issued[start["id"]] = {"after": reasoning, "phase": start.get("phase")}
        place = {"output_index": len(output)}
        output.append(start | end(start["id"]))
        body.append({"type": "response.output_item.added", **place, "item": start})
        body.extend(delta | place | {"item_id": start["id"]} if isinstance(delta, dict) else delta for delta in deltas)
        body.append({"type": "response.output_item.done", **place, "item": output[-1]})

    if answer.thinking is not None:
        add(*_reasoning(answer.thinking, request))
    if answer.deltas:
        add(*_message(answer))
    for index, (name, arguments) in enumerate(answer.calls):
        add(*_call(f"call_{request.number}_{index}", name, halves(arguments)))
    reason = _INCOMPLETE.get(answer.stop)
    status = "incomplete" if reason else "completed"
    details = {"cached_tokens": usage.cached_input, "cache_write_tokens": usage.cache_write}
    counts = {"input_tokens": usage.sent, "input_tokens_details": details, "output_tokens": usage.output}
    response = {
        "status": status,
        "output": output,
        "usage": counts,
        "incomplete_details": reason and {"reason": reason},
    }
    return body, [{"type": f"response.{status}", "response": response}]


def _reasoning(thinking, request):
    def end(item_id):
        asked = "reasoning.encrypted_content" in request.body.get("include", ())
        summary = {"summary": [{"type": "summary_text", "text": thinking}] if thinking else []}
        return summary | ({"encrypted_content": signature(request.model, item_id)} if asked else {})

    delta = {"type": "response.reasoning_summary_text.delta", "summary_index": 0, "delta": thinking}
    return {"type": "reasoning", "summary": []}, [delta], end


def _message(answer):
    phase = "commentary" if answer.calls else "final_answer"
    text = "".join(delta for delta in answer.deltas if isinstance(delta, str))
    end = {"status": "completed", "content": [{"type": "output_text", "text": text, "annotations": []}]}
    deltas = each_delta(answer, lambda piece: {"type": "response.output_text.delta", "delta": piece})
    return {"type": "message", "role": "assistant", "phase": phase, "content": []}, deltas, lambda _: end


def _call(call_id, name, pieces):
    start = {"type": "function_call", "call_id": call_id, "name": name, "arguments": ""}
    deltas = [{"type": "response.function_call_arguments.delta", "delta": piece} for piece in pieces]
    return start, deltas, lambda _: {"status": "completed", "arguments": "".join(pieces)}
