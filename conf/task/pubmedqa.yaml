name: pubmedqa
about: Yes, no or maybe, about a research abstract.
counts: {train: 400, dev: 100, test: 500}
official: true
chars:  # mean and longest, for a plan made before the download
  closed_book: [1440, 2900]
  open_book: [1700, 3300]
