columns: {t: timestamp}
settings: {timezone: America/New_York}
rows: [["2026-10-01 08:00:00+00:00"], ["2026-10-02 02:00:00+00:00"], ["2026-10-01 14:00:00+00:00"]]
