name: medmcqa
about: Indian entrance-exam questions with four options; about half the test items have evidence.
counts: {train: 180822, dev: 2000, test: 4183}
official: true
chars:  # mean and longest, for a plan made before the download
  closed_book: [200, 1800]
  open_book: [580, 8000]
