# Writes the files of this folder, since only R can write an S4 object.
library(bsseq)
M <- matrix(c(1L, 0L, 0L, 3L), 2, dimnames = list(NULL, c("a", "b")))
Cov <- matrix(c(4L, 0L, 2L, 3L), 2, dimnames = dimnames(M))
samples <- DataFrame(time = c(0.5, 2), row.names = c("a", "b"))

ranges <- BSseq(M, Cov, chr = c("1", "1"), pos = c(100L, 101L), sampleNames = c("a", "b"))
colData(ranges) <- samples
positions <- runs <- ranges
rowRanges(positions) <- GPos("1", 100:101, stitch = FALSE)
rowRanges(runs) <- GPos("1", 100:101, stitch = TRUE)
delayed <- ranges
assays(delayed, withDimnames = FALSE) <- lapply(list(M = M, Cov = Cov), DelayedArray::DelayedArray)
save(ranges, positions, runs, delayed, M, file = "bsseq.rda", compress = "xz")
saveRDS(ranges, "bsseq.rds")

rownames(M) <- rownames(Cov) <- c("g", "h")
saveRDS(SummarizedExperiment(list(methylated = M, total = Cov), colData = samples), "experiment.rds")

# Smoothing leaves a compiled function in the object.
spiked <- BSseq(
  rbind(M, 1L), rbind(Cov, c(50L, 20L)),
  chr = c("1", "1", "lambda"), pos = c(100L, 101L, 7L), sampleNames = c("a", "b")
)
saveRDS(spiked, "spiked.rds", compress = "xz")
reads <- matrix(4L, 100, 1)
line <- BSseq(reads - 1:100 %% 3L, reads, chr = rep("1", 100), pos = 1:100 * 10L, sampleNames = "a")
saveRDS(BSmooth(line, ns = 10, h = 100), "smoothed.rds", compress = "xz")
HDF5Array::saveHDF5SummarizedExperiment(ranges, "on_disk")
file.rename("on_disk/se.rds", "on_disk.rds")
unlink("on_disk", recursive = TRUE)
