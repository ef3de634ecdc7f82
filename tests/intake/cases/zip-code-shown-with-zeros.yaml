columns: {zip: string}
rows: [["00501"], ["12345"]]
