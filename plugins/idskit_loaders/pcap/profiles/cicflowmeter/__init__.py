"""The CICFlowMeter profile, which reproduces four builds of the Java tool with their bugs."""
