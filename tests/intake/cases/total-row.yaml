columns: {name: string, n: integer}
rows: [[Ann, "1"], [Bo, "2"], [Total, "3"]]
broken: {4: total of the rows above}
