"""Write the report, its summary and the README's picture, and print the results."""

import shutil
from typing import Any

from digitlab.core import layout
from digitlab.core.files import read_json, write_text
from digitlab.core.stage import run_stage
from digitlab.reporting import report as reports
from digitlab.reporting.overview import draw_overview


def report(params: Any) -> None:
    for folder in list(layout.FIGURES.glob("*/")):  # before DVC hashes their parent
        if folder.name not in params["tasks"]:
            shutil.rmtree(folder)
    tasks = {task: read_json(layout.results_file(task)) for task in params["tasks"]}
    headline = params["headline"]
    write_text(layout.REPORT, reports.html(tasks, params, layout.FIGURES))
    write_text(layout.MARKDOWN_REPORT, reports.markdown(tasks))
    draw_overview(layout.FIGURES / params["models"][headline]["task"], headline, layout.OVERVIEW)
    print(reports.plain(tasks), f"The full report is {layout.REPORT}.", sep="\n\n")


if __name__ == "__main__":
    run_stage(report)
