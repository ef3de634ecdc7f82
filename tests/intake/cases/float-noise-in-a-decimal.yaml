columns: {strict: "decimal(9,5)", rounded: {type: "decimal(9,5)", round: true}}
rows: [[null, "8.39459"]]
mistyped: {2: "round: true"}
