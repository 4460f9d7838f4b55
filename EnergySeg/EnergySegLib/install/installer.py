"""The base of both logic classes: their worker, and the installation of its packages."""

from collections.abc import Callable
from pathlib import Path

from slicer.i18n import tr as _

from energyseg import EnergySegError, InputError
from energyseg.core.progress import ProgressCallback
from EnergySegLib.install import packages, tasks
from EnergySegLib.install.precompile import precompile_kernels
from EnergySegLib.worker.client import get_shared_worker
from EnergySegLib.worker.jobs import Job, Steps, Value, Worker, run_task


class WorkerLogic:
    def __init__(self, worker: Worker | None = None) -> None:
        super().__init__()  # the module's logic class also derives from Slicer's
        self.worker = worker or get_shared_worker()

    @staticmethod
    def is_installed() -> bool:
        return packages.is_installed()

    def install(
        self, wheels: str | Path | None = None, progress: ProgressCallback | None = None
    ) -> None:
        """Install missing packages without confirmation: from PyPI, or only from `wheels`."""
        self.start_install(wheels).wait(progress)

    def start_install(self, wheels: str | Path | None = None) -> Job[None]:
        return Job(self.worker, self._install_packages(wheels))

    def _start_job(
        self, steps: Steps[Value], guard: Callable[[], None] = lambda: None
    ) -> Job[Value]:
        if not self.is_installed():
            raise EnergySegError(
                _("Packages are missing. Press Install in the EnergySeg module, or call install().")
            )
        return Job(self.worker, steps, guard)

    def _install_packages(self, wheels: str | Path | None) -> Steps[None]:
        if self.is_installed():
            return
        if wheels is not None and not any(Path(wheels).glob("*.whl")):
            raise InputError(_("There are no .whl files in {directory}.").format(directory=wheels))
        try:
            yield from run_task(
                tasks.install_packages,
                python=packages.get_python_executable(),
                requirements=packages.REQUIREMENTS,
                directory=str(packages.get_package_directory()),
                wheel_directory=str(Path(wheels).resolve()) if wheels else None,
            )
        finally:
            if self.is_installed():
                self.worker.stop()  # the process has imported Slicer's numpy
        yield from run_task(precompile_kernels)


def format_consent_text() -> str:
    return _(
        "EnergySeg needs Python packages from PyPI: about {download} MB to download and {disk} MB "
        "on disk. It takes a few minutes, and you can keep working.\n\n{names}\n\n"
        "PyMaxflow is licensed under the GNU General Public License (GPL).\n\n"
        "They go into {directory}, and replace those of another EnergySeg release there. "
        "Slicer's own packages do not change.\n\nInstall them now?"
    ).format(
        download=packages.DOWNLOAD_MB,
        disk=packages.DISK_MB,
        names=", ".join(name.partition(">")[0] for name in packages.REQUIREMENTS),
        directory=packages.get_package_directory().parent,
    )
