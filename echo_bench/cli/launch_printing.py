"""What `launch --dry-run` prints."""

from echo_bench.cluster.launching import Plan
from echo_bench.errors import format_bytes


def print_plan(plan: Plan) -> None:
    """Every file and command. A file much like an earlier one shows only the lines that differ."""
    print(f"# These files are stored in {plan.launch.out}/launch.")
    first: dict[str, tuple[str, list[str]]] = {}
    for name, content in plan.files.items():
        if isinstance(content, bytes):
            size = format_bytes(len(content))
            print(f"\n==> {name} ({size}): echo-bench, its requirements and your files <==")
            continue
        lines = content.splitlines()
        model, known = first.setdefault(name.rpartition(".")[2], (name, lines))
        if model == name or len(known) != len(lines):
            print(f"\n==> {name} <==", *lines, sep="\n")
        else:
            changed = [line for line, old in zip(lines, known, strict=True) if line != old]
            print(f"\n==> {name}: as {model}, but for these lines <==", *changed, sep="\n")
    print("\n# These commands run beside them. A later launch leaves out workers that are alive.")
    print(*plan.commands, sep="\n")
