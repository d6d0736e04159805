SELECT column1 AS user, shown[:-3] AS item, column2 AS time
FROM read_csv('behaviors.tsv', header = false, all_varchar = true), unnest(split(column4, ' ')) AS t(shown)
WHERE shown LIKE '%-1';
