"""Running one notebook with papermill, so that the same results give the same bytes."""

import os
import sys
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jupyter_client.kernelspec import KernelSpec, KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import CellTimeoutError, DeadKernelError
from nbformat import NotebookNode, from_dict
from papermill.clientwrap import PapermillNotebookClient
from papermill.engines import NotebookExecutionManager

from tubelib.datasets import IN_CHECKOUT, ROOT

METADATA = {
    "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
    "language_info": {"name": "python"},
}
ENVIRONMENT = {
    "SOURCE_DATE_EPOCH": "0",
    "PYTHONHASHSEED": "0",
    "PYTHONUTF8": "1",
    "MPLBACKEND": "module://matplotlib_inline.backend_inline",
    "TQDM_DISABLE": "1",
    # Sums taken in one thread do not depend on the number of cores.
    **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"),
}
# Errors in the input or the results. Any other is likely a bug, and is shown with its traceback.
INPUT_ERROR_NAMES = ("UnexplainedDifference", "ValueError", "FileNotFoundError")
MAX_SOCKET_PATH_LENGTH = 100  # sockaddr_un holds 104 bytes on macOS, with the channel's suffix


class NotebookError(Exception):
    """A notebook could not be run; the message says where and why."""


class _CurrentInterpreter(KernelSpecManager):
    """Starts the running interpreter, whichever kernel the user has registered as python3."""

    def get_kernel_spec(self, kernel_name: str) -> KernelSpec:
        # -P and ignore_cwd: a user's own random.py or pandas.py must not be imported.
        # Not ipykernel_launcher, which would drop a checkout from the path if it is run there.
        options = ["--InteractiveShellApp.ignore_cwd=True", "--IPKernelApp.log_level=ERROR"]
        options += ["--InteractiveShell.xmode=Plain", "--InteractiveShell.colors=nocolor"]
        argv = [sys.executable, "-P", "-m", "ipykernel", "-f", "{connection_file}"]
        return KernelSpec(argv=[*argv, *options], language="python", display_name="Python 3")


def execute_notebook(
    notebook: NotebookNode, environment: Mapping[str, str], scratch_directory: Path, timeout: int
) -> None:
    """Run a notebook in the working directory, allowing each cell `timeout` seconds.

    Its outputs are replaced, and it keeps no metadata but its kernel and its cells' tags.
    """
    variables = {**os.environ, **ENVIRONMENT, **environment}
    if IN_CHECKOUT:
        paths = [str(ROOT), os.environ.get("PYTHONPATH")]
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    for cell in notebook.cells:
        cell.metadata.setdefault("tags", [])
    notebook.metadata.papermill = {}
    manager = NotebookExecutionManager(notebook, progress_bar=False)
    manager.notebook_start()

    kernel = AsyncKernelManager(kernel_spec_manager=_CurrentInterpreter())
    kernel.connection_file = str(scratch_directory / "kernel.json")
    socket_path = scratch_directory / "socket"
    if os.name == "posix" and len(bytes(socket_path)) < MAX_SOCKET_PATH_LENGTH:
        # Two kernels that start together can pick the same TCP port, and then one dies.
        kernel.transport = "ipc"
        kernel.ip = str(socket_path)
    started_indices = [0]
    client = PapermillNotebookClient(
        manager,
        km=kernel,
        timeout=timeout,
        coalesce_streams=True,
        record_timing=False,
        store_widget_state=False,
        shutdown_kernel="immediate",
        on_cell_execute=lambda cell, cell_index: started_indices.append(cell_index),
        on_cell_executed=_check_reply,
    )
    try:
        client.execute(env=variables, cleanup_kc=True)
    except CellTimeoutError:
        reason = f"It ran for over {timeout} s; allow more with --timeout."
    except DeadKernelError:
        reason = "The kernel died: it was told to exit, or ran out of memory."
    except NotebookError as error:
        reason = str(error)
    else:
        notebook.metadata = from_dict(METADATA)
        for cell in notebook.cells:
            cell.metadata = from_dict({"tags": cell.metadata.tags} if cell.metadata.tags else {})
        return
    cells = notebook.cells[: started_indices[-1] + 1]
    code_count = sum(cell.cell_type == "code" for cell in cells)
    source = textwrap.indent(cells[-1].source, "    | ")
    location = f"cell {len(cells)} (code cell {code_count})"
    raise NotebookError(f"failed in {location}:\n{source}\n{reason}")


def _check_reply(cell: NotebookNode, cell_index: int, execute_reply: Mapping[str, Any]) -> None:
    """Raise NotebookError if the cell failed or exited; papermill takes sys.exit(0) for success."""
    reply = execute_reply["content"]
    name = reply.get("ename")
    if any(request["source"] == "ask_exit" for request in reply.get("payload", [])):
        raise NotebookError("It called exit, so no later cell would run.")
    if reply["status"] == "ok" or "raises-exception" in cell.metadata.get("tags", []):
        return
    if name == "SystemExit":
        raise NotebookError("It called sys.exit, so no later cell would run.")
    if name in INPUT_ERROR_NAMES or not reply.get("traceback"):
        raise NotebookError(f"{name}: {reply.get('evalue')}")
    raise NotebookError("\n".join(reply["traceback"]))
