"""One (IA)³ adapter for each demonstration: training them, and exporting them to peft."""
