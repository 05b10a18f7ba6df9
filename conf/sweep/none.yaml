name: none
seeds: 1
