"""The JSON Schema of config.toml, for completion in editors.

python -m acp_adapter.config.json_schema > protocol_schemas/config.schema.json
"""

import json

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core.core_schema import BeforeValidatorFunctionSchema, ModelSchema, NullableSchema, WithDefaultSchema

from acp_adapter.config.schema import ConfigFile


class _ForToml(GenerateJsonSchema):
    """TOML has no null, and a key is its own title."""

    def model_schema(self, schema: ModelSchema) -> JsonSchemaValue:
        table: JsonSchemaValue = super().model_schema(schema) | {"additionalProperties": False}
        for name, field in schema["cls"].model_fields.items():
            if field.description:
                table["properties"][name]["description"] = field.description
        return table

    def function_before_schema(self, schema: BeforeValidatorFunctionSchema) -> JsonSchemaValue:
        """The only input that is converted is a hint in quotes, which stands for a table."""
        return {"anyOf": [{"type": "string"}, self.generate_inner(schema["schema"])]}

    def nullable_schema(self, schema: NullableSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: WithDefaultSchema) -> JsonSchemaValue:
        is_unset = schema.get("default") in (None, "", [], {})
        return self.generate_inner(schema["schema"]) if is_unset else super().default_schema(schema)

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def json_schema() -> JsonSchemaValue:
    return {"$schema": _ForToml.schema_dialect, **_ForToml().generate(ConfigFile.model_schema())}


if __name__ == "__main__":
    print(json.dumps(json_schema(), indent=2))
