columns: {id: integer, name: string}
rows: [["1", Ann], ["2", Zoë]]
detected: {encoding: utf-16-be, byte_order_mark: "yes"}
