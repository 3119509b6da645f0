"""Everything about a subject that the seed decides."""

from dataclasses import dataclass

from stillheart.models.core.arrays import Doubles
from stillheart.simulator.anatomy import Tissue
from stillheart.simulator.phantom.agent import Agent, draw_agent
from stillheart.simulator.phantom.physiology import Physiology, Subject
from stillheart.simulator.phantom.tissues import Tissues, draw_tissues
from stillheart.simulator.phantom.traits import draw_traits
from stillheart.simulator.seeds import Stream, generator


@dataclass(frozen=True)
class Patient:
    """A subject's history, tissues and circulation. All the scans of one seed are of the same patient."""

    physiology: Physiology
    tissues: Tissues
    agent: Agent

    def agent_at_start_mmol_l(self, *, post_contrast: bool = False) -> Doubles:
        """The agent in each tissue when a scan starts."""
        if post_contrast and (blood_t1_ms := self.physiology.subject.contrast_blood_t1_ms):
            added_per_s = 1000 / blood_t1_ms - self.tissues.native.r1_per_s[Tissue.LEFT_BLOOD]
            return self.tissues.settled_mmol_l(added_per_s / self.tissues.relaxivities_l_mmol_s[0])
        earlier_mmol_l = self.physiology.subject.earlier_dose * self.agent.earlier_dose_mmol_l
        return self.tissues.settled_mmol_l(earlier_mmol_l + post_contrast * self.agent.post_contrast_mmol_l)


def draw_patient(subject: Subject, seed: int, field_t: float, scan_number: int = 1) -> Patient:
    """The patient of a seed. An individual one breathes and beats anew for each `scan_number`, which counts from 1."""
    if subject.individual:
        traits = draw_traits(generator(seed, Stream.TRAITS))
        physiology = Physiology(subject, generator(seed, Stream.PHYSIOLOGY, scan_number), traits)
    else:
        physiology = Physiology(subject, generator(seed, Stream.PHYSIOLOGY))
    return Patient(
        physiology,
        draw_tissues(generator(seed, Stream.TISSUES), field_t),
        draw_agent(generator(seed, Stream.AGENT), subject.beat_s),
    )
