"""overlay.toml, which says what headers can't: where pointers to numbers point, and which ABI breaks do no harm."""

import json
import re
import tomllib
from fnmatch import fnmatchcase
from pathlib import Path

from bindgen.diff import Difference
from bindgen.model import NUMBERS, Api, GeneratorError, dotted

Place = tuple[str, str]  # a function and one of its parameters

_BREAKS = "accepted_breaks"


class Overlay:
    """The file, with everything checked that can be without headers."""

    def __init__(self, bindings: Path) -> None:
        self._path = bindings / "overlay.toml"
        self._text = self._path.read_text(encoding="utf-8", errors="replace")
        try:
            tables = tomllib.loads(self._text)
        except tomllib.TOMLDecodeError as problem:
            found = re.search(r"at line (\d+)", str(problem))  # otherwise it is at the end
            line = found[1] if found else len(self._text.splitlines())
            raise GeneratorError(f"{self._path}:{line}: {problem}") from None

        self._tables: dict[str, dict[str, list[str]]] = {"device": {}, "host": {}, _BREAKS: {}}
        for table, entries in tables.items():
            if table not in self._tables or not isinstance(entries, dict):
                raise self._error(f"unknown table {table}; the tables are [device], [host] and [{_BREAKS}]", table)
            for key, values in entries.items():
                if not (isinstance(values, list) and values and all(isinstance(value, str) for value in values)):
                    wanted = "changes" if table == _BREAKS else "parameter names"
                    raise self._error(f"{key} needs a list of {wanted}", table, key)
            self._tables[table] = entries

    def accepts(self, difference: Difference) -> bool:
        """Whether this very change is listed as an ABI break that does no harm."""
        return difference.change in self._tables[_BREAKS].get(difference.name, ())

    def device_pointers(self, api: Api) -> set[Place]:
        """The parameters under [device]. Every entry must match a pointer, and every pointer an entry."""
        pointers = {
            (function, name)
            for function, signature in api.functions.items()
            for name, ctype in signature.parameters.items()
            if ctype.pointers == 1 and ctype.base in NUMBERS
        }
        listed: dict[str, set[Place]] = {"device": set(), "host": set()}
        for table, places in listed.items():
            for function, names in self._tables[table].items():
                for name in names:
                    matches = {(f, p) for f, p in pointers if fnmatchcase(f, function) and fnmatchcase(p, name)}
                    if not matches:
                        version = dotted(api.version)
                        message = f"stale entry: cuDNN {version} has no pointer to numbers {function}({name})"
                        raise self._error(message, table, function, name)
                    places |= matches

        if unlisted := pointers - listed["device"] - listed["host"]:
            lines = ["list these pointers under [device] or [host]:"]
            for function in sorted(dict(unlisted)):
                names = [name for name in api.functions[function].parameters if (function, name) in unlisted]
                place = f"  # {api.places[function]}" if function in api.places else ""
                lines.append(f"{function} = {json.dumps(names)}{place}")
            raise self._error("\n  ".join(lines), "device")
        return listed["device"]

    def _error(self, message: str, *keys: str) -> GeneratorError:
        """An error on the line reached by finding each of `keys` in turn, outside comments."""
        code, position = re.sub(r"#.*", "", self._text), 0
        for key in keys:
            if match := re.compile(rf"(?<!\w){re.escape(key)}(?!\w)").search(code, position):
                position = match.start()
        line = code.count("\n", 0, position) + 1
        return GeneratorError(f"{self._path}:{line}: {message}")
