"""From raw GWAS files to harmonised instruments."""
