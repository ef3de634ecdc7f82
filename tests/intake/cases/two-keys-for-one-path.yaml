columns: {id: integer}
rows: [["1"]]
broken: {1: Two keys spell the path}
