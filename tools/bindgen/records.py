"""An Api as JSON, with one fact on each line and names sorted, so that two versions diff well."""

import json
from pathlib import Path
from typing import Any

from bindgen.model import Api, CType, GeneratorError, Macro, Signature, Version, dotted

FORMAT = 1


def file_name(api: Api) -> str:
    return f"{dotted(api.version)}.json"


def dumps(api: Api) -> str:
    def types(by_name: dict[str, CType]) -> dict[str, str]:
        return {name: str(ctype) for name, ctype in by_name.items()}

    def signatures(by_name: dict[str, Signature]) -> dict[str, Any]:
        return {
            name: {"returns": str(signature.returns), "parameters": types(signature.parameters)}
            for name, signature in sorted(by_name.items())
        }

    record = {
        "format": FORMAT,
        "version": dotted(api.version),
        "constants": dict(sorted(api.constants.items())),
        "macros": {name: vars(macro) for name, macro in sorted(api.macros.items())},
        "enums": dict(sorted(api.enums.items())),
        "handles": sorted(api.handles),
        "incomplete": sorted(api.incomplete),
        "aliases": dict(sorted(api.aliases.items())),
        "structs": {name: types(fields) for name, fields in api.structs.items()},
        "unions": sorted(api.unions),
        "callbacks": signatures(api.callbacks),
        "functions": signatures(api.functions),
        "deprecated": sorted(api.deprecated),
        "since": {name: dotted(version) for name, version in sorted(api.since.items())},
    }
    return json.dumps(record, indent=2) + "\n"


def load(path: Path) -> Api:
    def types(by_name: dict[str, str]) -> dict[str, CType]:
        return {name: CType.parse(text) for name, text in by_name.items()}

    def signatures(by_name: dict[str, Any]) -> dict[str, Signature]:
        return {
            name: Signature(CType.parse(entry["returns"]), types(entry["parameters"]))
            for name, entry in by_name.items()
        }

    def version(text: str) -> Version:
        major, minor, patch = map(int, text.split("."))
        return major, minor, patch

    try:
        record = json.loads(path.read_text(encoding="utf-8"))
        if record["format"] != FORMAT:
            raise GeneratorError(f"{path}: has format {record['format']}, and this generator reads {FORMAT}")
        api = Api(
            constants=record["constants"],
            macros={name: Macro(**entry) for name, entry in record["macros"].items()},
            enums=record["enums"],
            handles=set(record["handles"]),
            incomplete=set(record["incomplete"]),
            aliases=record.get("aliases", {}),
            structs={name: types(fields) for name, fields in record["structs"].items()},
            unions=set(record.get("unions", [])),
            callbacks=signatures(record["callbacks"]),
            functions=signatures(record["functions"]),
            deprecated=set(record["deprecated"]),
            since={name: version(text) for name, text in record.get("since", {}).items()},
        )
        if record["version"] != dotted(api.version):
            raise GeneratorError(f"{path}: holds the record of {dotted(api.version)}")
    except json.JSONDecodeError as error:
        raise GeneratorError(f"{path}:{error.lineno}: {error.msg}") from None
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise GeneratorError(f"{path}: is not a record ({error!r})") from None
    return api


def load_all(folder: Path) -> dict[Version, Api]:
    apis = {}
    for path in sorted(folder.glob("*.json")):
        api = load(path)
        if path.name != file_name(api):
            raise GeneratorError(f"{path}: holds the record of {dotted(api.version)}")
        apis[api.version] = api
    return apis
