"""Fuzz targets. Each module has `seeds()`, `mutate(data, chance, mutate_bytes)` and `check(data)`.

`check` raises unless the input gets a verdict or a clear error, and unless what was accepted has the right values.
It returns whether the input was accepted.
"""

TARGETS = {
    "csv": "csv_files",
    "json": "json_files",
    "xlsx": "workbooks",
    "avro": "avro_files",
    "control": "control_files",
    "contract": "contracts",
}
