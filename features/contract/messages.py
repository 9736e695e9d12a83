"""What a student may be told about a decision. A study file replaces any of these under `[messages]`.

The wording names the benefit of the action and leaves the student in charge (Ausin et al., section 5.4).
"""

from string import Formatter

MESSAGES = {
    "WE_new_level": "This level is new, so you may find it helpful to see first how its rules work in an example.",
    "WE": "Seeing this one worked out may help you spot the pattern.",
    "FWE": "You could share this one with the tutor: it does some steps and you do the others.",
    "PS": "Working through this one yourself can help the method stick.",
    "elicit": "You might like to try this step yourself.",
    "tell": "Seeing this step done may make the next one easier.",
    "choice": "It is your choice: pick the way that you think will help you most.",
    "reason_accurate": "You have got {value}% of the steps you tried right the first time.",
    "reason_accurate_on_skill": "On this skill, you have got {value}% of the steps you tried right the first time.",
    "reason_effortful": "Many steps so far have taken a hint or another try.",
    "reason_effortful_on_skill": "Steps on this skill have often taken a hint or another try.",
    "reason_last_problem_clean": "In the last problem, you got every step you tried right the first time.",
    "reason_last_problem_effortful": "In the last problem, some steps took a hint or another try.",
    "reason_streak": "You have got {value} steps right the first time with no mistake in between.",
    "reason_watched": "The tutor has done the last {value} steps.",
    "reason_worked": "You have worked on the last {value} steps yourself.",
    "reason_hints": "You have had {value} hints in this session.",
    "reason_new_skill": "You have not practised this skill here yet.",
}


def check_messages(messages: dict[str, str]) -> dict[str, str]:
    """Refuse a key that is never shown, or a placeholder that cannot be filled."""
    for key, text in messages.items():
        if key not in MESSAGES:
            raise ValueError(f"{key} is not a message; use one of {', '.join(MESSAGES)}")
        takes_value = "{value}" in MESSAGES[key]
        for _, name, spec, conversion in Formatter().parse(text):
            if name is not None and (name != "value" or spec or conversion or not takes_value):
                remedy = "its only placeholder is {value}" if takes_value else "it has no placeholders"
                raise ValueError(f"{key} cannot fill {{{name}}}; {remedy}, and a plain brace is written twice")
    return messages
