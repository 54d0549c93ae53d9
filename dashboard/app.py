"""streamlit run dashboard/app.py [-- RESULTS_DIR]"""

import sys
from pathlib import Path

from dashboard.live.site import show
from dashboard.offline import stay_offline

stay_offline()
show(Path(sys.argv[1] if len(sys.argv) > 1 else "results"))
