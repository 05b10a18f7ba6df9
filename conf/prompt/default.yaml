name: default
chat: true
spell_symbols: true
choice_intro: ""
evidence: "Evidence: {evidence}\n"
context: "Context: {context}\n"
question: "Question: {question}\n"
options_intro: ""
option: "{letter}) {option}\n"
choice_instruction: "Answer with {labels} only.\n"
word_instruction: "Answer with either {labels} only.\n"
cue: "Answer:"
choice_answer_tail: ""
