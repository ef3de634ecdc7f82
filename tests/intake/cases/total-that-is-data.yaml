columns: {name: {type: string, enum: [Ann, Bo, Total]}, n: integer}
rows: [[Ann, "1"], [Bo, "2"], [Total, "3"]]
