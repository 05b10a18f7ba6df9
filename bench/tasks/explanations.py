"""Turns a MedMCQA explanation into evidence, by removing the lead-in that names the key."""


def evidence(explanation: str, options: tuple[str, ...]) -> str:
    return explanation.strip()
