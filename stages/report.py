"""Write the report, its summary and the README's picture, and print the results."""

from digitlab.core.files import read_json, write_text
from digitlab.data.extras import plain_name
from digitlab.evaluation.tables import with_other_tests
from digitlab.project import outputs
from digitlab.project.leftovers import name_strays
from digitlab.project.pipeline.params import Params
from digitlab.project.pipeline.stage import run_stage
from digitlab.reporting import report as reports
from digitlab.reporting.overview import draw_overview


def report(params: Params) -> None:
    name_strays(params, outputs.FIGURES)
    tasks = with_other_tests({t: read_json(outputs.results_file(t)) for t in params.tasks})
    homes = {name: outputs.FIGURES / plain_name(name) for name in tasks}
    of_task = {name: home / name.removeprefix(home.name) for name, home in homes.items()}
    of_model = {model: homes[name] / model for name in tasks for model in tasks[name]["models"]}
    headline = of_model[params.headline]
    write_text(outputs.REPORT, reports.page(tasks, params, of_task, of_model))
    write_text(outputs.MARKDOWN_REPORT, reports.markdown(tasks))
    draw_overview(headline.parent, headline, outputs.OVERVIEW)
    print(reports.plain(tasks), f"The full report is {outputs.REPORT}.", sep="\n\n")


if __name__ == "__main__":
    run_stage(report, check_params=False)
