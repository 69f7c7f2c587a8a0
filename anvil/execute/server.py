"""One arm's server for the length of a launch, and whose fault it is when that goes wrong."""

import signal
import time
from collections.abc import Callable, Collection

import psutil

from anvil import interrupts
from anvil.engines import DIALECTS
from anvil.engines.api import Api
from anvil.execute.site import Site
from anvil.formats.journal import Blame
from anvil.formats.plan import Arm
from anvil.formats.records import CLIENT_ERROR, CUT_OFF, Failure
from anvil.lab import command, logs
from anvil.lab.process import EngineProcess, free_port

_RECOVERY_S = 5.0
_NOTICE_S = 5.0
_LOG_TAIL_BYTES = 64 * 1024
_LOG_SEARCH_BYTES = 4 * 1024 * 1024
_ASKED_TO_STOP = {
    status
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
    for status in (-number, 128 + number)  # directly, or as a wrapping shell reports it
}


class LaunchFault(Exception):
    def __init__(self, blame: Blame, code: str, message: str) -> None:
        super().__init__(message)
        self.blame = blame
        self.code = code


class Server:
    def __init__(self, arm: Arm, site: Site, marker: str) -> None:
        self.dialect = DIALECTS[arm.engine.kind]
        self.exposed = False
        self._arm = arm
        self._site = site
        self._marker = marker
        self._port = 0 if arm.engine.url else free_port()
        self._process: EngineProcess | None = None
        self._was_ready = False
        self._sound_bytes = 0  # how long the log was when all was last well
        self.api = Api(site.endpoint(arm, self._port))

    def start(self, say: Callable[[str], None]) -> None:
        arm = self._arm
        if not arm.engine.url:
            self._process = EngineProcess(
                command.command_line(arm, self._port),
                self._site.folder(arm),
                command.environment(arm, self._port),
                self._marker,
            )
        began, notice_s = time.monotonic(), _NOTICE_S
        while (status := self._readiness()) != 200:
            waited, limit = time.monotonic() - began, arm.engine.ready_timeout_s
            seen = f"it answers HTTP {status}" if status else "nothing answers on its port"
            if status in (401, 403):
                raise LaunchFault("arm", "did-not-start", f"It refuses our requests: {seen}.")
            if waited > limit or (status is None and arm.engine.url and waited > _RECOVERY_S):
                message = f"It was not ready after {waited:.0f} s: {seen}.{self._last_words()}"
                raise LaunchFault("arm", "did-not-start", message)
            if waited > notice_s:
                notice_s = min(3 * notice_s, notice_s + 300)
                say(f"not ready after {waited:.0f} s of the {limit:.0f} s allowed: {seen}")
            with interrupts.waiting():
                time.sleep(min(0.5, 0.02 + waited / 20))
        self._was_ready = True
        self._sound_bytes = logs.size(self._marker)

    def _readiness(self) -> int | None:
        """No request is sent until the port is seen to be ours alone."""
        if self._process:
            self._raise_if_ended()
            listener = self._process.listener(self._port)
            # A socket that opens while the system's are being listed has no owner yet.
            if listener == "foreign" and self._process.listener(self._port) == "foreign":
                message = "A process that anvil did not start listens on the engine's port."
                raise LaunchFault("infrastructure", "port-taken", message)
            if listener not in ("ours", "exposed"):
                return None
            self.exposed = listener == "exposed"
        return self.dialect.readiness(self.api)

    def has_ended(self) -> bool:
        return self._process is not None and self._process.has_ended()

    def check(self, failures: Collection[Failure] = ()) -> None:
        """Raise the fault, if the server is gone or these failures were the client's own."""
        if ours := next((failure for failure in failures if failure.kind == CLIENT_ERROR), None):
            raise LaunchFault("infrastructure", "client-error", ours.message)
        cut_off = any(failure.kind in CUT_OFF for failure in failures)
        self._raise_if_ended(0.2 if cut_off else 0)
        if not failures:
            self._sound_bytes = logs.size(self._marker)
        elif self._logged(self.dialect.out_of_memory_signs):
            message = f"It ran out of memory, and failed requests.{self._last_words()}"
            raise LaunchFault("arm", "out-of-memory", message)
        deadline = time.monotonic() + _RECOVERY_S
        while failures and (status := self.dialect.readiness(self.api)) != 200:
            self._raise_if_ended()
            if time.monotonic() > deadline:
                seen = f"now answers HTTP {status}" if status else "no longer answers"
                raise LaunchFault("arm", "died", f"The server {seen}.{self._last_words()}")
            with interrupts.waiting():
                time.sleep(0.2)

    def _raise_if_ended(self, wait_s: float = 0) -> None:
        if self._process and self._process.has_ended(wait_s) and (fault := self.cause_of_death()):
            raise fault

    def cause_of_death(self) -> LaunchFault | None:
        """None if the engine ran until anvil stopped it."""
        report = self._process.report if self._process else {}
        if "error" in report:
            return LaunchFault("infrastructure", "launcher", f"On this host, {report['error']}.")
        if (status := report.get("exit")) is None:
            return None
        if interrupts.requested() and (status == 0 or status in _ASKED_TO_STOP):
            return None  # what interrupted us reached the engine too
        how = f"exited with status {status}"
        if status < 0:
            how = f"was ended by signal {-status} ({signal.strsignal(-status)})"
        when = "while serving" if self._was_ready else "before it was ready"
        message = f"The engine {how} {when}.{self._last_words()}"
        if self._logged(self.dialect.out_of_memory_signs):
            return LaunchFault("arm", "out-of-memory", f"It ran out of memory. {message}")
        # An operator's `kill` looks just like a supervisor that gives up on a crashed worker.
        if status in _ASKED_TO_STOP or (status == 0 and self._was_ready):
            return LaunchFault("unknown", "stopped", message)
        if self._logged(["no space left on device"]):
            return LaunchFault("infrastructure", "disk-full", message)
        if not self._was_ready and self._logged(self.dialect.port_taken_signs):
            return LaunchFault("infrastructure", "port-taken", message)
        return LaunchFault("arm", "died" if self._was_ready else "did-not-start", message)

    def _logged(self, signs: Collection[str]) -> bool:
        """Only since all was last well, as engines also log troubles that they get over."""
        log = (logs.read(self._marker, _LOG_SEARCH_BYTES, self._sound_bytes) or "").casefold()
        return any(sign in log for sign in signs)

    def _last_words(self) -> str:
        # Redacted before it is cut, as half a secret would no longer be recognised.
        log = self._site.redact(logs.read(self._marker, _LOG_TAIL_BYTES) or "")
        lines = [line.strip()[:200] for line in log.splitlines() if line.strip()]
        return f" Its log ends: {' | '.join(lines[-3:])}" if lines else ""

    def stop(self) -> set[psutil.Process]:
        self.api.close()
        return self._process.stop() if self._process else set()
