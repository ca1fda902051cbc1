# Rscript mclust.R search|fits FILE: FILE is a CSV of labels, then coordinates. Prints JSON.
suppressMessages(library(mclust))
arguments <- commandArgs(trailingOnly = TRUE)
table <- as.matrix(read.csv(arguments[2], header = FALSE))
labels <- table[, 1]
points <- table[, -1]

if (arguments[1] == "search") {
  set.seed(0)
  seconds <- system.time(fit <- Mclust(points, verbose = FALSE))[["elapsed"]]
  cat(sprintf(
    '{"model": "%s", "n_clusters": %d, "bic": %.10g, "ari": %.6f, "seconds": %.3f}',
    fit$modelName, fit$G, -fit$bic, adjustedRandIndex(labels, fit$classification), seconds
  ))
} else {
  d <- NCOL(points)
  models <- if (d == 1) c("E", "V") else mclust.options("emModelNames")
  control <- emControl(tol = c(1e-13, 1e-13), itmax = c(100000, 10000))
  entries <- sapply(models, function(model) {
    fit <- me(data = points, modelName = model, z = unmap(labels), control = control)
    sprintf(
      '"%s": {"log_likelihood": %.12g, "n_parameters": %d}',
      model, fit$loglik, nMclustParams(model, d, fit$G)
    )
  })
  cat("{", paste(entries, collapse = ", "), "}")
}
