name: medqa
about: US licensing-exam questions with four options.
counts: {train: 10178, dev: 1272, test: 1273}
official: true
chars:  # mean and longest, for a plan made before the download
  closed_book: [810, 3700]
