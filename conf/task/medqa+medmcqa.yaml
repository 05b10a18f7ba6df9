name: medqa+medmcqa
about: Trains on MedQA and MedMCQA together, and tests on MedQA.
counts: {train: 193000, dev: 1272, test: 1273}
official: true
chars:  # mean and longest, for a plan made before the download
  closed_book: [190, 3700]
