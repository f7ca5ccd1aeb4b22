"""The parts of tools/gen_bindings.py, in the order that data flows through them.

model     `Api`, the description of one cuDNN version that every other part reads or writes
wheels    asks pip for a release; `installs` keeps whole ones for tools/version_matrix.py
headers   finds the headers, with `archives` if they are packed, and hands them to `parse`
parse     declarations -> Api; with `macros` and `frontend`, the only users of libclang
records   Api <-> bindings/api/<version>.json
limits    what an Api can hold, but cudnn_ctypes can't
history   Apis -> the first version of each name
overlay   bindings/overlay.toml, checked against an Api
render    Apis and overlay -> the text of cudnn_ctypes; `typemap` spells the types
output    compares that text with the disk, and writes it
diff      two Apis -> their differences; `report` writes those as Markdown, with the files that `usage` finds
actions   differences -> what to do about them by hand
"""
