"""The notebooks run, and were saved with their outputs."""

from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

FOLDER = Path(__file__).parents[2] / "notebooks"
each = pytest.mark.parametrize("path", sorted(FOLDER.glob("*.ipynb")), ids=lambda path: path.stem)


@each
def test_outputs_are_saved(path):
    cells = [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    kinds = {output.output_type for cell in cells for output in cell.outputs}
    assert kinds
    assert "error" not in kinds


@pytest.mark.slow
@each
def test_it_runs(path):
    executed = NotebookClient(nbformat.read(path, 4), timeout=900, resources={"metadata": {"path": FOLDER}}).execute()
    assert executed.cells[-1].outputs
