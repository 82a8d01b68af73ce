# One timed fit for with_nlmixr2.py. The arguments are the model's name, the records' file, the method and the
# outer optimiser. Each answer is a line: "answer", a name and a number.

suppressMessages(library(nlmixr2est))
rxode2::setRxThreads(1L)
data.table::setDTthreads(1L)

# The reference fits from their first estimates. nlmixr2 gets each typical value on the log scale, which it
# prefers, and its closed form wherever dosekit has one.
models <- list(
  pheno = function() {
    ini({
      LCL <- log(0.00469307); LV <- log(1.00916); V_APGAR <- c(-0.99, 0.1); SD <- sqrt(0.0130865)
      eta_cl ~ 0.0309626; eta_v ~ 0.031128
    })
    model({
      cl <- exp(LCL + eta_cl) * WGT
      v <- exp(LV + eta_v) * WGT * (1 + V_APGAR * (APGR < 5))
      linCmt() ~ prop(SD)
    })
  },
  warfarin_pk = function() {
    ini({
      LKA <- 0.15; LCL <- -2; LV <- 2; PROP <- 0.2; ADD <- 0.5
      eta_ka ~ 1; eta_cl ~ 1; eta_v ~ 1
    })
    model({
      ka <- exp(LKA + eta_ka); cl <- exp(LCL + eta_cl); v <- exp(LV + eta_v)
      linCmt() ~ add(ADD) + prop(PROP) + combined2()
    })
  },
  oral2_block = function() {
    ini({
      LCL <- log(10); LV <- log(10); LKA <- log(0.2); LQ <- log(10); LVP <- log(100)
      CL_SEX <- c(0, 1, 2); CL_WT <- c(0, 0.75, 3); PROP <- sqrt(0.1); ADD <- sqrt(0.1)
      eta_cl + eta_v + eta_ka ~ c(0.1, 0.01, 0.1, 0.01, 0.01, 0.1)
    })
    model({
      cl <- exp(LCL + eta_cl) * CL_SEX^SEX * (WEIGHT / 70)^CL_WT
      v <- exp(LV + eta_v); ka <- exp(LKA + eta_ka); q <- exp(LQ); vp <- exp(LVP)
      linCmt() ~ add(ADD) + prop(PROP) + combined2()
    })
  },
  saturable = function() {
    ini({
      LVM <- 7; LKM <- 6; LV <- 4; LKA <- 0.2; SD <- 0.3
      eta_vm ~ 0.15; eta_km ~ 0.15; eta_v ~ 0.15; eta_ka ~ 0.15
    })
    model({
      vm <- exp(LVM + eta_vm); km <- exp(LKM + eta_km); v <- exp(LV + eta_v); ka <- exp(LKA + eta_ka)
      cp <- central / v
      d/dt(depot) <- -ka * depot
      d/dt(central) <- ka * depot - vm * cp / (km + cp)
      cp ~ prop(SD)
    })
  },
  theophylline = function() {
    ini({
      LKA <- 0.45; LCL <- 1; LV <- 3.45; SD <- 0.7
      eta_ka ~ 0.6; eta_cl ~ 0.3; eta_v ~ 0.1
    })
    model({
      ka <- exp(LKA + eta_ka); cl <- exp(LCL + eta_cl); v <- exp(LV + eta_v)
      linCmt() ~ add(SD)
    })
  }
)

arguments <- commandArgs(trailingOnly = TRUE)
model <- suppressMessages(rxode2::rxode2(models[[arguments[1]]]))
records <- read.csv(arguments[2])
method <- arguments[3]

if (method == "saem") {
  control <- saemControl(print = 0, calcTables = FALSE)
  brief <- saemControl(print = 0, calcTables = FALSE, nBurn = 2, nEm = 2)
} else {
  control <- foceiControl(print = 0, calcTables = FALSE, outerOpt = arguments[4])
  brief <- foceiControl(print = 0, calcTables = FALSE, maxOuterIterations = 0, covMethod = "")
}

run <- function(control) suppressWarnings(suppressMessages(nlmixr2(model, records, method, control)))
invisible(run(brief))  # compiles the model
spent <- system.time(fit <- run(control))

# The C compiler is a child process, whose time is not among these.
answers <- c(seconds = spent[["user.self"]] + spent[["sys.self"]], fit$theta, diag(fit$omega))
if (method != "saem") answers <- c(answers, objective = fit$objf)
cat(sprintf("\nanswer %s %.12g", names(answers), answers), "\n")
