"""The stage `report`: put all scores, figures and settings on one page, and print the scores."""

from digitlab.core.files import read_json, write_text
from digitlab.data.extras import plain_name
from digitlab.evaluation.tables import with_other_tests
from digitlab.project import outputs
from digitlab.project.leftovers import warn_of_stray_files
from digitlab.project.pipeline.params import Params
from digitlab.project.pipeline.stage import run_stage
from digitlab.reporting import report as reports
from digitlab.reporting.overview import draw_overview


def report(params: Params) -> None:
    """Write plots/report.html, its summary in Markdown, and the picture that the README shows."""
    warn_of_stray_files(params, outputs.FIGURES)
    results_by_task = {task: read_json(outputs.results_file(task)) for task in params.tasks}
    results = with_other_tests(results_by_task)

    task_figures, model_figures = {}, {}
    for name, task_results in results.items():
        # `name` is a task, or <task>@<dataset> for the task's scores on an extra test dataset.
        # The figures are in the folder <task>, or in <task>/@<dataset>.
        task = plain_name(name)
        task_figures[name] = outputs.FIGURES / task / name.removeprefix(task)
        for model in task_results["models"]:
            model_figures[model] = outputs.FIGURES / task / model
    headline_figures = model_figures[params.headline]

    write_text(outputs.REPORT, reports.page(results, params, task_figures, model_figures))
    write_text(outputs.MARKDOWN_REPORT, reports.markdown(results))
    draw_overview(headline_figures.parent, headline_figures, outputs.OVERVIEW)
    print(reports.plain(results), f"The full report is {outputs.REPORT}.", sep="\n\n")


if __name__ == "__main__":
    run_stage(report, check_params=False)
