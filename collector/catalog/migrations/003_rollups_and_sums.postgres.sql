-- Collectors of earlier releases may still be running. They would leave the rollups wrong, so
-- these make their commits fail.
ALTER TABLE objects ALTER COLUMN revision DROP DEFAULT;
ALTER TABLE tombstones ALTER COLUMN writer_version DROP DEFAULT;
ALTER TABLE symbol_files ALTER COLUMN writer_version DROP DEFAULT;
ALTER TABLE segment_days ADD FOREIGN KEY (object) REFERENCES objects DEFERRABLE INITIALLY DEFERRED;
ALTER TABLE rollup_slices ADD FOREIGN KEY (object) REFERENCES objects DEFERRABLE INITIALLY DEFERRED;
