from gpuboost.workflows.cli import main

if __name__ == "__main__":
    main(prog_name="gpuboost")
