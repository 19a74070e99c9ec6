from ensue.extras import needing_extra as needing_extra
