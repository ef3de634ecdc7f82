"""A dataset that is partitioned by day and region, and its relatives."""

DAILY = "{grain: daily, start: 2024-03-01, by: {region: [eu, us]}}"
SNAPSHOTS = "{grain: daily, start: 2024-03-01, serve: latest, by: {region: [eu, us]}}"
ALONE = "{by: {region: [eu, us]}}"


def orders(partition=DAILY, path=None, name="orders"):
    path = path or f"../incoming/{name}/{{region}}/{'{partition}/' if 'grain' in partition else ''}*.csv"
    return f"""
        name: {name}
        owner: {{team: shop}}
        source: {{path: "{path}"}}
        partition: {partition}
        schema:
          - {{name: id, type: string, required: true}}
          - {{name: amount, type: integer, minimum: 1}}
    """


def rows(*ids, amount=5):
    return "id,amount\n" + "".join(f"{each},{amount}\n" for each in ids)


def deliver(project, key, content, dataset="orders"):
    folder = "/".join(reversed(key.split("|")))
    return project.write(f"incoming/{dataset}/{folder}/orders.csv", content)


def run(project, key, content, dataset="orders"):
    deliver(project, key, content, dataset)
    return project.gate.run(dataset, key)
