"""Other tools' formats. Each module translates its tool's keys into a layer of ours."""
