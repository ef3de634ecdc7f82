"""The sample's deliveries that are short enough to write out."""

_HEADERS = {
    "accounts": "op,lsn,account_id,handle,plan",
    "orders": "order_id,country",
    "order_lines": "order_id,product,quantity",
}
_HANDLES = ("ada", "brook", "cedar", "dune", "ember", "fjord")
_ROWS = {
    # A change feed: a first load, changes, a file with a conflict, one that waits for it, and a late one.
    "incoming/accounts/0001.csv": [f"c,{100 + n},{n},{handle},free" for n, handle in enumerate(_HANDLES, 1)],
    "incoming/accounts/0002.csv": ["u,201,1,ada,team", "u,202,1,ada,business", "d,203,2,,"],
    "incoming/accounts/0003.csv": ["c,301,7,grove,team", "u,202,1,ada,free"],
    "incoming/accounts/0004.csv": ["u,401,3,cedar,team"],
    "redelivered/accounts/0003.csv": ["c,301,7,grove,team"],
    "redelivered/accounts/late.csv": ["u,150,1,ada,team", "u,151,2,brook,team", "u,152,4,dune,team"],
    # A release group: two days of orders and their lines. On the second, one line is bad.
    "incoming/orders/2026-10-01/orders.csv": ["O101,US", "O102,GB"],
    "incoming/order_lines/2026-10-01/order_lines.csv": ["O101,kettle,1", "O101,mug,4", "O102,teapot,1"],
    "incoming/orders/2026-10-02/orders.csv": ["O201,NO", "O202,US"],
    "incoming/order_lines/2026-10-02/order_lines.csv": ["O201,mug,2", "O202,kettle,0", "O202,tray,1"],
    "redelivered/order_lines/order_lines.csv": ["O201,mug,2", "O202,kettle,1", "O202,tray,1"],
}


def small_files() -> dict[str, str]:
    """The text of each delivery, by its path in the project."""
    return {f"data/{path}": "\n".join([_HEADERS[path.split("/")[1]], *rows, ""]) for path, rows in _ROWS.items()}
