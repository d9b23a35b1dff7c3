"""Says why raw rows are refused where DataVec made a network's inputs, and what would cure it."""

SAVING = (
    "In Java, save the process beside the model:\n"
    'Files.write(Paths.get("transform.json"), process.toJson().getBytes("UTF-8"));'
)
NAMING = "Name this model's own in model.toml:\n[table]\ntransform = <its name, in quotes>"


def refuse_rows(problem: str, cure: str) -> str:
    return (
        f"rows are refused, since {problem}. {cure}\n"
        "Or, if the rows are transformed already, send them as arrays, or set transform = false "
        "under [table] (--set table.transform=false)"
    )
