source: dataset
