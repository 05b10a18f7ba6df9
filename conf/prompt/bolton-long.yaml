# Bolton et al.'s long format: an instruction first, and training on the letter followed by the option's text.
defaults: [bolton, _self_]
name: bolton-long
choice_intro: "You are a physician sitting a medical licensing examination. Draw on basic science, clinical
  knowledge and current guidelines, and choose the single best option from {labels}.\n\n"
choice_answer_tail: ") {option}"
