"""From a traced function to an executable: layouts, epilogues, fusion, buffers and replay."""
