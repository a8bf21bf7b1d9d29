"""The processor and kernel that a snapshot's memory was saved on."""

import platform
import re
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Machine:
    cpu: str
    """Vendor, family and model."""
    cpu_name: str
    kernel: str

    @classmethod
    def this(cls) -> "Machine":
        first = Path("/proc/cpuinfo").read_text().partition("\n\n")[0]
        facts = dict(re.findall(r"^(.+?)\s*: (.*)$", first, re.MULTILINE))
        cpu = f"{facts.get('vendor_id')} family {facts.get('cpu family')} model {facts.get('model')}"
        return cls(cpu, facts.get("model name", ""), platform.release())

    @property
    def kind(self) -> str:
        """The same for all that do not differ."""
        return f"{self.cpu}, Linux " + ".".join(re.findall(r"\d+", self.kernel)[:2])

    def differs_from(self, saved: "Machine") -> str | None:
        """A kernel's stable updates do not count, or each security fix would strand every snapshot."""
        if saved.cpu != self.cpu:
            return f"it was saved on the CPU {saved.cpu} ({saved.cpu_name}), and this host has {self.cpu}"
        if re.findall(r"\d+", saved.kernel)[:2] != re.findall(r"\d+", self.kernel)[:2]:
            return f"it was saved under Linux {saved.kernel}, and this host runs {self.kernel}"
        return None
