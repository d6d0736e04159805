"""A comparison's table, as CSV, Markdown, LaTeX and an HTML page.

Labels hold only letters, digits and _ . + -, and begin with a letter or a digit, so none is a formula.
"""

from typing import Any, NamedTuple

import pandas as pd

from dglkg.reports.pages import render

Result = dict[str, Any]  # as `compare` returns it


class Cell(NamedTuple):
    text: str
    is_best: bool = False


def table_files(result: Result) -> dict[str, str]:
    """The text of each of the table's files, by its name."""
    formats = {"csv": as_csv, "md": as_markdown, "tex": as_latex, "html": as_html}
    return {f"table.{suffix}": format_as(result) for suffix, format_as in formats.items()}


def has_spread(result: Result) -> bool:
    """Whether any model ran with several seeds. One with no randomness runs once, whatever was asked for."""
    return any(len(model["runs"]) > 1 for model in result["models"].values())


def caption(result: Result) -> str:
    """How the figures were measured, in a few sentences."""
    seeds = f"Mean and standard deviation over {result['seeds']} seeds. " if has_spread(result) else ""
    text = (
        f"{result['split'].capitalize()} split, {result['protocol']}, {result['users']:,} users. {seeds}"
        f"p is from a paired t-test over users on {result['metric']} against {result['best']}, with Holm's "
        "correction. Seconds are those of one training, and MB is the peak memory of the process."
    )
    for label, model in result["models"].items():
        text += f" {label} ranks a shortlist of {model['shortlist']}." if "shortlist" in model else ""
    return text + (f" Failed: {', '.join(result['failed'])}." if result["failed"] else "")


def table_of(result: Result) -> tuple[list[str], list[list[Cell]]]:
    """The header and the rows. As in the papers, hits replace recall under sampled negatives."""
    models = result["models"]
    shown = ("hit@" if "negatives" in result["protocol"] else "recall@", "ndcg@")
    measured = models[result["best"]]["metrics"]
    names = [name for name in measured if name.startswith(shown) or name == result["metric"]]
    highest = {name: max(model["metrics"][name] for model in models.values()) for name in names}
    rows = []
    for label, model in models.items():
        row = [Cell(label)]
        for name in names:
            spread = f" ± {model['std'][name]:.4f}" if len(model["runs"]) > 1 else ""
            row.append(Cell(f"{model['metrics'][name]:.4f}{spread}", model["metrics"][name] == highest[name]))
        p_value = "< 0.001" if model["p_value"] < 0.001 else f"{model['p_value']:.3f}"
        row.append(Cell("best" if label == result["best"] else p_value))
        rows.append([*row, Cell(f"{model['seconds']:,.1f}"), Cell(f"{model['peak_mb']:,.0f}")])
    return ["model", *names, "p", "seconds", "MB"], rows


def as_csv(result: Result) -> str:
    """Every figure, unrounded."""
    rows = [
        {
            "model": label,
            "runs": len(model["runs"]),
            **model["metrics"],
            **{f"{name}_std": value for name, value in model["std"].items()},
            **model["beyond_accuracy"],
            **{name: value for name, value in model.items() if isinstance(value, float)},
        }
        for label, model in result["models"].items()
    ]
    return pd.DataFrame(rows).to_csv(index=False, lineterminator="\n")


def as_markdown(result: Result) -> str:
    header, rows = table_of(result)
    body = [[f"**{cell.text}**" if cell.is_best else cell.text for cell in row] for row in rows]
    lines = [header, ["---", *["---:"] * (len(header) - 1)], *body]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines) + f"\n{caption(result)}\n"


def as_latex(result: Result) -> str:
    def escaped(text: str) -> str:
        return text.replace("_", r"\_").replace("±", r"$\pm$").replace("<", "$<$")

    def line(cells: list[Cell]) -> str:
        texts = (rf"\textbf{{{escaped(text)}}}" if is_best else escaped(text) for text, is_best in cells)
        return " & ".join(texts) + r" \\"

    header, rows = table_of(result)
    lines = [
        r"% This needs \usepackage{booktabs}.",
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{escaped(caption(result))}}}",
        rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}",
        r"\toprule",
        line([Cell(name) for name in header]),
        r"\midrule",
        *map(line, rows),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def as_html(result: Result) -> str:
    header, rows = table_of(result)
    metric = result["metric"]
    bars = [(label, each["metrics"][metric], each["std"][metric]) for label, each in result["models"].items()]
    bars.sort(key=lambda bar: -bar[1])
    longest = max(mean + deviation for _, mean, deviation in bars) or 1.0
    table = {"header": header, "rows": rows, "caption": caption(result), "has_spread": has_spread(result)}
    return render("comparison.html", result=result, **table, bars=bars, longest=longest)
