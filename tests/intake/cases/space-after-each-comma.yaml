columns: {id: integer, name: string}
rows: [["1", Ann], ["2", "Lee, Zoë"], ["3", "Bo, Jr"]]
detected: {space_after_delimiter: "yes"}
