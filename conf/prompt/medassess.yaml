# Ray et al.'s format, which asks for "either True or False only".
defaults: [default, _self_]
name: medassess
evidence: "Evidence: {evidence}\n"
context: "Context: {context}\n"
word_instruction: "Answer with either {labels} only.\n"
