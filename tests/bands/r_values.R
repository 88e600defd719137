# Writes r_values.csv. Run from the project's root: Rscript tests/bands/r_values.R
# R 4.2.2, geepack 1.3.9, lmerTest 3.1.3, MASS 7.3-58.2, mgcv 1.8-41, multcomp 1.4-22,
# nlme 3.1-162, quantreg 5.94, sandwich 3.0-2, survival 3.5-3.
suppressMessages(for (name in c("geepack", "lmerTest", "MASS", "mgcv", "multcomp", "nlme",
                                "quantreg", "sandwich", "survival"))
  library(name, character.only = TRUE))
load_dataset <- function(name) read.csv(sprintf("data/%s.csv", name), stringsAsFactors = TRUE)
table <- NULL
record <- function(case, estimate, se, other = NA)
  table <<- rbind(table, data.frame(case, estimate = c(estimate), se = c(se), other = c(other)))
record_rows <- function(case, rows, coef, cov)
  record(case, rows %*% coef, sqrt(diag(rows %*% cov %*% t(rows))))
quadratic <- function(x) cbind(1, x, x^2)

chicks <- load_dataset("chick_weight")
days <- quadratic(c(0, 10, 21))
fit <- lmer(weight ~ day + I(day^2) + (day | chick), chicks)
tests <- contest(fit, days, joint = FALSE)
record("mixed", tests$Estimate, tests$`Std. Error`, tests$df)
fit <- geeglm(weight ~ day + I(day^2), id = chick, data = chicks)
record_rows("gee", days, coef(fit), vcovCL(lm(formula(fit), chicks), ~chick, type = "HC3"))

nile <- load_dataset("nile")
nile$t <- (nile$year - 1920) / 50
times <- quadratic(c(-0.9, 0, 1))
fit <- gls(flow ~ t + I(t^2), nile, corAR1(0.3, fixed = TRUE))
record_rows("gls", times, coef(fit), vcov(fit))
fit <- lm(flow ~ t + I(t^2), nile)
record_rows("hac", times, coef(fit), NeweyWest(fit, lag = 4, prewhite = FALSE))

guns <- load_dataset("guns")
fit <- lm(log(violent) ~ law + I(year - 1988), guns)
record_rows("two_way", cbind(1, 1, c(-10, 0, 10)), coef(fit), vcovCL(fit, ~ state + year))

cars <- load_dataset("cars")
speeds <- cbind(1, c(5, 15, 25))
fit <- rlm(dist ~ speed, cars, acc = 1e-10, maxit = 200)
record_rows("rlm", speeds, coef(fit), vcov(fit))
record("quantile", speeds %*% coef(rq(dist ~ speed, 0.7, cars)), NA)
# A smooth term without a penalty, in the space of cubic polynomials.
fit <- gam(dist ~ s(speed, bs = "ps", k = 4, m = c(2, 2), fx = TRUE), data = cars)
term <- predict(fit, data.frame(speed = speeds[, 2]), type = "terms", se.fit = TRUE)
record("gam_term", term$fit, term$se.fit)

quakes <- load_dataset("quakes")
fit <- glm.nb(stations ~ mag, quakes)
mean <- predict(fit, data.frame(mag = c(4, 5, 6)), type = "response", se.fit = TRUE)
record("negative_binomial", mean$fit, mean$se.fit)

gbsg <- load_dataset("gbsg")
fit <- coxph(Surv(rfstime, status) ~ age + I(age^2) + hormon, gbsg, ties = "efron")
ages <- c(30, 60, 75)
record_rows("cox", cbind(ages - 50, ages^2 - 50^2, 0), coef(fit), vcov(fit))
curve <- summary(survfit(Surv(rfstime, status) ~ 1, gbsg), times = c(365, 1000, 2000))
record("kaplan_meier", curve$surv, curve$std.err)

treated <- subset(load_dataset("puromycin"), state == "treated")
fit <- nls(rate ~ SSmicmen(conc, max_rate, half_conc), treated)
mean <- predict(fit, data.frame(conc = c(0.05, 0.5, 1)))
record("nls", c(mean), sqrt(diag(attr(mean, "gradient") %*% vcov(fit) %*% t(attr(mean, "gradient")))))

set.seed(1)
fit <- lm(weight ~ feed, load_dataset("chickwts"))
precise <- adjusted(maxpts = 5e5, abseps = 1e-4)
for (case in c("Dunnett two.sided", "Dunnett less", "Tukey two.sided")) {
  words <- strsplit(case, " ")[[1]]
  test <- summary(glht(fit, mcp(feed = words[1]), alternative = words[2]), test = precise)$test
  record(case, test$coefficients, test$sigma, test$pvalues)
}
table[-1] <- signif(table[-1], 9)
write.csv(table, "tests/bands/r_values.csv", row.names = FALSE, quote = FALSE)
