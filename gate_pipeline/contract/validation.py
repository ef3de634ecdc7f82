def problems_in(contract):
    return []
