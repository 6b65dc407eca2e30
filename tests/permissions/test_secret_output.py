"""Secrets do not reach the model through a command's output or a cut line, and redaction changes no tool's effect."""

from acp_adapter.jsontext import dumps, loads
from acp_adapter.keys import WITHHELD, redact, redact_encoded, redact_json
from tests.harness.editor_workspace import bash, edit, read, workbench, write
from tests.harness.tool_session import rules
from tests.harness.world import KEY

ENV = "DB_PASSWORD=hunter2\nMODE=development\nDB_URL=postgres://me:s3cr3t-pass@db/app\n"


async def test_an_allowed_command_shows_no_file_that_the_user_did_not_allow(world):
    world.config.write_text(world.config.read_text() + rules(allow=["Bash(grep *)"], deny=["Read(vault/**)"]))
    world.write("api/.env", ENV)
    world.write("vault/notes", "the PASSWORD is swordfish\n")
    world.write("app.py", "PASSWORD = read()  # in development\n")
    async with workbench(world, mode="default") as bench:
        await bench.do(bash("grep -rn PASSWORD ."), bash("grep -rh DB_ ."), bash("grep -rhoE 's3[^@]+' ."))
        assert not bench.questions
        assert "app.py:1:PASSWORD = read()  # in development" in bench.results[0]
        assert all(WITHHELD in result for result in bench.results)
        assert not any(secret in "".join(bench.results) for secret in ("hunter2", "s3cr3t", "swordfish"))

        assert await bench.do(bash("cat api/.env"), answer="allow_once") == ENV.strip()
        world.write("new.env", "TOKEN=abc\n")
        await bench.do(read("api/.env"), bash("grep -rh = ."), answer="allow_once")
        assert "hunter2" in bench.results[1]
        assert "abc" not in bench.results[1]


async def test_allowing_a_glob_does_not_allow_the_secret_files_that_it_matches(world):
    world.write(".env", ENV)
    world.write("api/.env", ENV)
    lines = ["find . -name '.e*' | xargs cat", "cat .e*", "cat */.en?", "cd api && head .[e]nv", "grep -rh DB_ .e*"]
    async with workbench(world, mode="default") as bench:
        await bench.do(*(bash(line) for line in lines), answer="allow_once")
    for line, result in zip(lines, bench.results, strict=True):
        assert f"DB_PASSWORD={WITHHELD}" in result, line
        assert not any(secret in result for secret in ("hunter2", "s3cr3t")), line


async def test_an_encoded_secret_is_withheld(world):
    world.write(".env", ENV * 3)
    world.write("short.env", "PIN=1234\nA=b\n")
    world.write("key", KEY)
    encoders = ["base64", "base64 | tr +/ -_", "od -An -v -tx1", "od -An -v -tx1 | tr -d ' ' | tr a-f A-F"]
    sources = ["cat .e*", "cat sh*", "cat key", "(printf a; cat key)", "(printf ab; cat key)"]
    lines = [f"echo before; {source} | {encoder}; echo after" for source in sources for encoder in encoders]
    async with workbench(world, mode="default") as bench:
        await bench.do(bash("; ".join(lines)), bash("echo nothing secret | base64"), answer="allow_once")
    assert bench.results[1] == "bm90aGluZyBzZWNyZXQK"
    assert [line.strip() for line in bench.results[0].splitlines() if line != "after"] == ["before", WITHHELD] * 20


def test_a_secret_in_a_url_is_withheld():
    text = "a?p=s3%40cr%2Bt%2F99&q=1 b?p=s3%40cr%2Bt/99"
    assert redact_encoded(text, ["s3@cr+t/99"]) == f"a?p={WITHHELD}&q=1 b?p={WITHHELD}"


async def test_no_part_of_a_key_is_left_where_a_line_is_cut(world):
    world.write("keys", KEY * 10_000)
    world.write("key", KEY)
    async with workbench(world) as bench:
        await bench.do(read("keys"), bash(f"cut -c1-{len(KEY) - 1} key"), bash("cut -c2- key"))
    assert bench.results[0].partition("\n")[0].replace(WITHHELD, "") == "1\t"
    assert bench.results[1:] == [WITHHELD] * 2


async def test_the_placeholder_never_reaches_a_file(world):
    path = world.write("a", "text")
    async with workbench(world) as bench:
        await bench.do(write("new", WITHHELD), edit("a", "text", WITHHELD), bash(f"echo '{WITHHELD}' > a"))
    assert all("stands for a secret" in result for result in bench.results)
    assert (list(world.cwd.iterdir()), path.read_text()) == ([path], "text")


def test_redaction_leaves_the_structure_of_json_alone():
    document = {"tokens": 12345678, "/12345678/a": ["key 12345678", "0123456789"]}
    expected = {"tokens": 12345678, "/12345678/a": [f"key {WITHHELD}", "0123456789"]}
    assert loads(redact_json(dumps(document), {"12345678"})) == expected
    assert redact('a"b a\\"b a"bc', ['a"b', 'a"bc'], "*") == "* * *"


async def test_a_tool_gets_its_arguments_as_the_model_wrote_them(world):
    world.config.write_text(world.config.read_text().replace(KEY, "12345678"))
    async with workbench(world) as bench:
        await bench.do(write("a", "0123456789 12345678"), bash("echo 12345678 > b"), read("a", limit=12345678))
    assert (world.cwd / "a").read_text() == "0123456789 12345678"
    assert (world.cwd / "b").read_text() == "12345678\n"
    assert bench.results[2] == f"1\t0123456789 {WITHHELD}"


async def output_beside(world, secret_files, text):
    """What the model sees when a command prints `text`, in a workspace with these secret files."""
    for name, content in (secret_files | {"public.txt": text}).items():
        world.write(name, content)
    async with workbench(world, mode="default") as bench:
        return await bench.do(bash("cat public.txt"), answer="allow_once")


async def test_ordinary_settings_in_a_secret_file_do_not_change_other_text(world):
    settings = """\
NEXTAUTH_URL=http://localhost:3000
DEBUG=True
PORT=3000
export WORKERS="4"
TIMEOUT=2.5  # in seconds
USE_AUTH=false\r
MAX_TOKENS=4096
TOKEN_TTL=3600
API_KEY=""
AUTH_HOST=login.example.com
DATABASE_URL=postgres://127.0.0.1:5432/app
TOKENIZER=cl100k_base
GIT_AUTHOR_NAME=Wolfgang-Amadeus Mozart
"""
    files = {".env": settings + ENV, "credentials.json": '{\n  "token_uri": "https://oauth2.example.com/token",\n}'}
    text = f"""{settings}Open http://localhost:3000/login or https://oauth2.example.com/token at login.example.com
DEBUG = True
ALG = "cl100k_base"  # by Wolfgang-Amadeus"""
    assert (await output_beside(world, files, text)).splitlines() == text.splitlines()


async def test_secrets_that_look_like_settings_are_withheld(world):
    short = """SENHA=9021 NTFY_URL=https://ntfy.example/mytopic
        PIN=1234 SIM_PIN=0000 USERPIN=4321 DB_PASS=123 DB_PW=4711 PASSWORD=true DOOR_CODE=2580 CVV=123 OTP=99999
        AUTHOR_PIN=1111 APIKEY=42 AUTH=5150 ADMIN=hunter2 ACCOUNT=123456 PASSPORT=12345 ADMIN_HOST=root:toor
        SENTRY_DSN=https://errors.example.com/1 DB=postgres://me:pw@db/app CACHE_URL=redis://:pw@cache
        ALERT_WEBHOOK_URL=https://example.com/alerts CHAT_URL=https://hooks.example.com/team/alerts
        CHAT=https://chat.example.com/services/T01AB/B02CD/aBcDeFgHiJ FEED_URL=https://example.com/feed?k=abc
        PING_URL=https://example.com/0b1f6c1e-7d52-4b0a-9a51-3c2f7e8d9a10 RPC_URL=https://e7f3a9c2b1d4.example.com
        SHARE_URL=https://example.com/correct-horse-battery-staple"""
    long = """NEXTAUTH_SECRET=opensesameplease AUTHTOKEN=letmein-please APIKEY=abcd1234 DB_PASS=12345678
        AUTHORIZATION=swordfishswordfish TOKENIZER_KEY=wordpiece-large AUTHOR_PASSWORD=marktwain1835
        TOKENIZER=hf_a1B2c3D4e5F6g7H8i9J0 SECRET_URL=https://example.com/backdoor API_TOKEN=https://example.com/mine
        AUTH_URL=https://example.com/in?code=abc AUTHOR_PIN=87654321"""
    lines = [*short.split(), *long.split(), "PORT=3000 PASS=abc", "DEBUG=true # the password is abc"]
    values = [line.partition("=")[2] for line in long.split()]
    output = await output_beside(world, {".env": "\n".join(lines)}, "\n".join(lines + values))
    assert output.splitlines() == [f"{line.partition('=')[0]}={WITHHELD}" for line in lines] + [WITHHELD] * len(values)


async def test_the_padded_end_of_a_key_is_not_taken_for_an_empty_setting(world):
    end = "bm90IGEgcmVhbCBrZXkgZW5kcyE="
    assert await output_beside(world, {"server.pem": f"{end}\n"}, end) == WITHHELD


async def test_the_text_around_a_withheld_value_stays(world):
    text = "  PIN = 1234  \nDB_PASS  ='abc'\nend"
    output = await output_beside(world, {".env": "PIN=1234\nDB_PASS='abc'\n"}, f"start\n{text}")
    assert output == "start\n" + text.replace("1234", WITHHELD).replace("abc", WITHHELD)
