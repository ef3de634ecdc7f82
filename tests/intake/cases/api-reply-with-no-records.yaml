columns: {id: integer, name: string}
detected: {records: data}
