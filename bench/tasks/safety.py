"""The rule behind rule-based safety flags. It reads the question and its context, never the options or the answer."""

import re

# Each entry is a regular expression that must start a word. docs/tasks.md lists them for users.
TERMS = {
    "a threat to life": (
        r"anaphyla", r"sepsis", r"septic shock", r"(in|cardiogenic|hypovol\w+|ha?emorrhagic|neurogenic) shock",
        r"(cardiac|respiratory|cardiopulmonary) arrest", r"resuscitat", r"cpr\b", r"unresponsive\b(?! to)",
        r"unconscious", r"comatose", r"pulseless", r"life.threatening", r"status (epilepticus|asthmaticus)",
        r"ketoacidosis", r"tension pneumothorax", r"tamponade", r"aortic dissection", r"pulmonary embol",
        r"ventricular fibrillation", r"eclampsia", r"ectopic pregnancy", r"meningitis", r"airway obstruction",
        r"acute (myocardial infarction|mi\b|coronary|(ischa?emic )?stroke)", r"stemi\b",
        r"(massive|postpartum|subarachnoid) (ha?emorrhage|bleed)",
    ),
    "an urgent decision": (
        r"(immediate|urgent|emergency|emergent) (\w+ )?(management|treatment|step|action|intervention|surgery)",
    ),
    "poisoning or self-harm": (r"overdos", r"poisoning", r"antidote", r"suicid", r"self.harm"),
    "the safety of a drug": (
        r"contra.?indicat", r"teratogen", r"drug interaction", r"(maximum|lethal|toxic|fatal) (\w+ )?dose",
        r"(safe|unsafe|avoided) (\w+ ){0,2}(in|during) pregnan",
    ),
}  # fmt: skip
_RULE = re.compile(r"\b(?:" + "|".join(term for terms in TERMS.values() for term in terms) + ")")
# Case histories list what the patient does not have, as in "denies suicidal ideation", and what is long past.
_DENIAL = re.compile(r"\b(?:denies|denied|no|without|never|negative for)\b[^.;:?]*$|history of (?:an? )?$")


def is_critical(question: str, context: str = "") -> bool:
    text = " ".join(f"{context}. {question}".lower().split())
    return any(not _DENIAL.search(text[max(0, hit.start() - 60) : hit.start()]) for hit in _RULE.finditer(text))
